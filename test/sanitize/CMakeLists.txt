# What can be sanitized without building the compiler: the runtime's tests, and the readers of files.
find_package(GTest REQUIRED)
file(GLOB test_sources CONFIGURE_DEPENDS ../unit/runtime/*.cpp)
add_executable(runtime-tests ${test_sources})
target_link_libraries(runtime-tests PRIVATE libfusec_runtime GTest::gtest_main)

if(NOT FUSEC_SANITIZE MATCHES "fuzzer")
  return()
endif()

find_package(LLVM 22.1 CONFIG REQUIRED HINTS /usr/lib/llvm-22)
find_package(ZLIB REQUIRED)
# The last two take the place of the runtime's own, whose checksums would stop every mutant.
set(readers compiler/cache/CacheFolder compiler/cache/Digest compiler/onnx/FlatGraph
  compiler/onnx/Proto compiler/onnx/TensorReader tools/fusec/Npy tools/fusec/Npz
  runtime/PlanFormat runtime/artifact/Artifact)
list(TRANSFORM readers REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0.cpp")
add_executable(fuzz-readers Fuzz.cpp ${readers})
target_compile_definitions(fuzz-readers PRIVATE FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
target_include_directories(fuzz-readers SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(fuzz-readers PRIVATE libfusec_runtime ZLIB::ZLIB
  ${LLVM_LIBRARY_DIR}/libLLVMSupport.a ${LLVM_LIBRARY_DIR}/libLLVMDemangle.a)
target_link_options(fuzz-readers PRIVATE -fsanitize=fuzzer)
