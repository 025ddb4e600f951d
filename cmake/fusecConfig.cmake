# What find_package(fusec) reads. It defines:
#
#   fusec::fusec    The compiler and the runtime, as a shared library.
#   fusec::runtime  The runtime alone, as a static one.
#   fusec::passes   The fusion passes, for a pipeline in MLIR 22. It brings the shared MLIR, unless
#                   the target that links it has the property FUSEC_OWN_MLIR.
#   fusec::command  The `fusec` command.
include("${CMAKE_CURRENT_LIST_DIR}/fusecTargets.cmake")
