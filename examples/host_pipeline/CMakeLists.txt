# cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && build/host-pipeline model.mlir
cmake_minimum_required(VERSION 3.25)
project(host_pipeline CXX)

find_package(fusec REQUIRED)
add_executable(host-pipeline Main.cpp)
# This brings the headers and the shared library of the MLIR that fusec was built with.
target_link_libraries(host-pipeline PRIVATE fusec::passes)
