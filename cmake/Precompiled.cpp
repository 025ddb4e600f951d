// The one file that owns the precompiled header; other targets reuse it.
