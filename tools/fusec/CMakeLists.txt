find_package(CLI11 REQUIRED)

add_library(fusec_npy OBJECT Convert.cpp Npy.cpp Npz.cpp Print.cpp)
fusec_use_mlir(fusec_npy)

# The compiler is reached through the C API alone. LLVM lends its files, JSON and narrow floats.
add_executable(fusec Commands.cpp Files.cpp InputFiles.cpp Main.cpp Outputs.cpp Session.cpp
  ${PROJECT_SOURCE_DIR}/compiler/support/FileContents.cpp ${PROJECT_SOURCE_DIR}/compiler/support/PendingFile.cpp
  ${PROJECT_SOURCE_DIR}/compiler/support/SourceFiles.cpp)
fusec_use_mlir(fusec)
target_link_libraries(fusec PRIVATE libfusec fusec_npy fusec_runtime CLI11::CLI11 fusec_mlir_archives)
set_target_properties(fusec PROPERTIES BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN/../lib)

set_target_properties(fusec PROPERTIES EXPORT_NAME command)
install(TARGETS fusec EXPORT fusecTargets RUNTIME DESTINATION bin)
