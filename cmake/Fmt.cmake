# Only fmt's headers are used, so that libfusec.so needs no libfmt at run time. So a cross build may
# use this machine's package too.
find_package(fmt REQUIRED PATHS /usr/lib/${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu/cmake)
include_directories(SYSTEM $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
if(fmt_VERSION_MAJOR EQUAL 10)
  # Clang 22 rejects this version's compile-time checks of its own format strings.
  add_compile_definitions(FMT_CONSTEVAL=)
endif()

add_library(fusec_fmt OBJECT ${CMAKE_CURRENT_LIST_DIR}/Fmt.cpp)
# Clang would otherwise emit only one of a destructor's two symbols.
target_compile_options(fusec_fmt PRIVATE -O1 -fno-inline
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -mno-constructor-aliases>")
link_libraries($<BUILD_INTERFACE:fusec_fmt>)
