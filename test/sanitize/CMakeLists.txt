# Every build compiles these, so that they keep up with the readers. `make fuzz` links the fuzzer.
add_library(fuzz-targets OBJECT Fuzz.cpp)
fusec_use_mlir(fuzz-targets)
add_library(sanitizer-settings OBJECT Settings.cpp)
target_link_libraries(fusec-tests PRIVATE sanitizer-settings)

if(NOT FUSEC_SANITIZE MATCHES "fuzzer")
  return()
endif()

# These take the place of the runtime's own, whose checksums would stop every mutant.
add_executable(fuzz-readers ${PROJECT_SOURCE_DIR}/runtime/plan/PlanFormat.cpp
  ${PROJECT_SOURCE_DIR}/runtime/artifact/Artifact.cpp)
target_compile_definitions(fuzz-readers PRIVATE FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
target_link_libraries(fuzz-readers PRIVATE fuzz-targets sanitizer-settings fusec_npy
  fusec_compiler fusec_passes fusec_dialects libfusec_runtime fusec_mlir_archives)
target_link_options(fuzz-readers PRIVATE -fsanitize=fuzzer)
