find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The stable ABI is used only for a wheel that asks for it, which adds the component above.
# Optimising for size would add a twentieth to the time of a small call.
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NOSTRIP)
file(GLOB sources CONFIGURE_DEPENDS bindings/*.cc)
voxlane_join(_core bindings.cc ${sources})
target_link_libraries(_core PRIVATE voxlane::voxlane)
target_compile_definitions(_core PRIVATE VOXLANE_VERSION="${PROJECT_VERSION}")
if(NOT APPLE)
  target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
endif()
voxlane_warnings(_core)
install(TARGETS _core LIBRARY DESTINATION voxlane COMPONENT python)

# In a development build, the extension goes beside its package, so that `python/` is importable.
if(VOXLANE_PYTHON_IN_PLACE)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/voxlane")
endif()
