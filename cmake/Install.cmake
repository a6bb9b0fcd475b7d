# Installs both libraries, the headers, and the files by which CMake and pkg-config find them.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS voxlane voxlane_shared EXPORT voxlane
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
if(TARGET voxlane_c_0_1)
  install(TARGETS voxlane_c_0_1)
endif()
install(DIRECTORY include/voxlane TYPE INCLUDE)

set(package "${CMAKE_INSTALL_LIBDIR}/cmake/voxlane")
install(EXPORT voxlane NAMESPACE voxlane:: FILE voxlane-targets.cmake DESTINATION "${package}")
configure_file(cmake/voxlane-config.cmake.in voxlane-config.cmake @ONLY)
# A project that asks for an earlier release still compiles, as tests/compatibility shows.
write_basic_package_version_file(voxlane-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/voxlane-config.cmake"
              "${PROJECT_BINARY_DIR}/voxlane-config-version.cmake" DESTINATION "${package}")

# Paths count from the .pc file, so that `--prefix` and a later move both work.
file(RELATIVE_PATH includes "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
get_target_property(private_libraries voxlane CXX_RUNTIME)
list(APPEND private_libraries ${CMAKE_DL_LIBS})
list(TRANSFORM private_libraries PREPEND -l)
list(JOIN private_libraries " " private_libraries)
configure_file(cmake/voxlane.pc.in voxlane.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/voxlane.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
