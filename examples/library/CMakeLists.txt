# Three programs that use an installed fusec:
#
#   cmake -S examples/library -B out -DCMAKE_PREFIX_PATH=PREFIX && cmake --build out
cmake_minimum_required(VERSION 3.25)
project(fusec_examples LANGUAGES C CXX)

find_package(fusec 0.1 REQUIRED)

# Compiles a model as it runs.
add_executable(jit jit.c)
target_link_libraries(jit PRIVATE fusec::fusec)

# Holds the compiled model, and no compiler.
set(model ${CMAKE_CURRENT_SOURCE_DIR}/softmax.mlir)
add_custom_command(OUTPUT softmax.o softmax.h DEPENDS ${model} VERBATIM
  COMMAND fusec::command compile ${model} --emit=object -o softmax.o)
add_executable(aot aot.c softmax.o)
target_include_directories(aot PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(aot PRIVATE fusec::runtime)

# A tensor library that hands its graphs to fusec.
add_executable(lazy lazy/Lazy.cpp lazy/Main.cpp)
target_compile_features(lazy PRIVATE cxx_std_17)
target_link_libraries(lazy PRIVATE fusec::fusec)
