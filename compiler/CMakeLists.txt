fusec_add_objects(fusec_compiler)
fusec_use_mlir(fusec_compiler)
set_source_files_properties(capi/Api.cpp PROPERTIES
  COMPILE_DEFINITIONS FUSEC_VERSION="${PROJECT_VERSION}")
