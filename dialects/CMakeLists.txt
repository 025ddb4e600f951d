add_subdirectory(fuse)

fusec_add_objects(fusec_dialects)
fusec_use_mlir(fusec_dialects)
