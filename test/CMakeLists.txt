find_package(GTest REQUIRED)

file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(fusec-tests ${unit_sources})
fusec_use_mlir(fusec-tests)
fusec_link_compiler(fusec-tests)
target_link_libraries(fusec-tests PRIVATE fusec_npy GTest::gtest_main)
