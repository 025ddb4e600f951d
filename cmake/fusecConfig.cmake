# What find_package(fusec) reads. It defines:
#
#   fusec::fusec    The compiler and the runtime, as a shared library.
#   fusec::runtime  The runtime alone, as a static one.
include("${CMAKE_CURRENT_LIST_DIR}/fusecTargets.cmake")
