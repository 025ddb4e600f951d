# These tests alone, for a build without the compiler. Otherwise they are part of fusec-tests.
find_package(GTest REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(runtime-tests ${sources})
target_link_libraries(runtime-tests PRIVATE libfusec_runtime GTest::gtest_main)
target_include_directories(runtime-tests SYSTEM PRIVATE ${FUSEC_PROTOZERO_INCLUDE_DIR})
