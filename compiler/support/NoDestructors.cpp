// A host may exit while another of its threads compiles, and that thread would then use LLVM's
// tables after their destructors have run. So the linker sends the library's requests for a
// destructor at exit here. The library is never unloaded, so nothing leaks.

// NOLINTBEGIN(readability-identifier-naming): the names are the linker's.
extern "C" int __real___cxa_atexit(void (*destructor)(void *), void *object, void *library);
extern "C" void releaseStandardStreams(void *) asm("_ZNSt8ios_base4InitD1Ev");

extern "C" int __wrap___cxa_atexit(void (*destructor)(void *), void *object, void *library) {
  // The host's std::cout is flushed only when every ios_base::Init is gone.
  return destructor == releaseStandardStreams ? __real___cxa_atexit(destructor, object, library)
                                              : 0;
}
// NOLINTEND(readability-identifier-naming)
