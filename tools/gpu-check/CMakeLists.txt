add_executable(fusec-gpu-check Main.cpp Elements.cpp)
target_link_libraries(fusec-gpu-check PRIVATE fusec_runtime ${CMAKE_DL_LIBS})
# It is copied to machines that have a driver and nothing else.
target_link_options(fusec-gpu-check PRIVATE -static-libstdc++ -static-libgcc)
