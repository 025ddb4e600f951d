find_package(GTest REQUIRED)

file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(fusec-tests ${unit_sources})
fusec_use_mlir(fusec-tests)
fusec_link_compiler(fusec-tests)
target_link_libraries(fusec-tests PRIVATE fusec_npy GTest::gtest_main)
set_source_files_properties(unit/Environment.cpp PROPERTIES
  COMPILE_DEFINITIONS FUSEC_TEST_CACHE="${CMAKE_CURRENT_BINARY_DIR}/cache")

# In a folder of its own, which a test puts on the library path to take the real driver's place.
file(GLOB driver_sources CONFIGURE_DEPENDS cuda/driver/*.cpp)
add_library(stand-in-driver SHARED ${driver_sources})
set_target_properties(stand-in-driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)
if(FUSEC_SANITIZE)
  # It is called as the real one is: by our declarations, whose types only look like its own.
  target_compile_options(stand-in-driver PRIVATE -fno-sanitize=function)
endif()
add_dependencies(fusec-tests stand-in-driver)
if(TARGET fusec-halide)
  add_dependencies(fusec-tests fusec-halide)
endif()
set_source_files_properties(unit/cuda/StandIn.cpp PROPERTIES
  COMPILE_DEFINITIONS FUSEC_STAND_IN="${CMAKE_CURRENT_BINARY_DIR}/driver/libcuda.so.1")

add_subdirectory(sanitize)

set(unit_timeout 1200)
if(FUSEC_SANITIZE)
  set(unit_timeout 3600)
endif()
include(GoogleTest)
gtest_discover_tests(fusec-tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                     PROPERTIES LABELS unit TIMEOUT ${unit_timeout})

# Without our flags and libraries, so that it supplies nothing that a library forgot to link.
add_executable(load-library LoadLibrary.c)
set_target_properties(load-library PROPERTIES
  COMPILE_OPTIONS "" LINK_OPTIONS "" LINK_LIBRARIES "${CMAKE_DL_LIBS}"
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The lit configuration and tools/dev/run_tests.py find LLVM's tools through this file.
file(CONFIGURE OUTPUT llvm-tools CONTENT "${LLVM_TOOLS_BINARY_DIR}")
find_program(FUSEC_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} NAMES_PER_DIR REQUIRED)
add_test(NAME lit COMMAND ${FUSEC_LIT} -sv -Dbuild=${PROJECT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/lit)
