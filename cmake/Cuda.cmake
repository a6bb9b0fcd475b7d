# The CUDA library: a module that the core loads on first use. Neither links to the other, so the
# core is the same with or without it.
include(GNUInstallDirs)

find_program(VOXLANE_NVCC NAMES "${CMAKE_CUDA_COMPILER}" "$ENV{CUDACXX}" nvcc
             HINTS ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
mark_as_advanced(VOXLANE_NVCC)
# A toolkit that is too old, or refuses the host's compiler, must not fail a build that did not ask
# for it. Tables travel as kernels' arguments, which may be that large from 12.1 on.
set(cuda_works OFF)
if(VOXLANE_NVCC AND NOT DEFINED VOXLANE_CUDA)
  set(probe "${PROJECT_BINARY_DIR}/CMakeFiles/probe.cu")
  file(WRITE "${probe}" "#include <cuda_bf16.h>\n#include <span>\nstatic_assert(CUDART_VERSION >= 12010);\n")
  execute_process(COMMAND "${VOXLANE_NVCC}" -std=c++20 -arch=sm_75 -ptx "${probe}" -o "${probe}.ptx"
                  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(failed)
    message(STATUS "No CUDA library: ${VOXLANE_NVCC} cannot compile ${probe}")
  else()
    set(cuda_works ON)
  endif()
endif()
option(VOXLANE_CUDA "Build the CUDA library; on if nvcc 12.1 or later is found" ${cuda_works})

set(cuda_release VOXLANE_CUDA_RELEASE="${PROJECT_VERSION}")
set_property(SOURCE "${joined_folder}/core.cc" TARGET_DIRECTORY voxlane
             APPEND PROPERTY COMPILE_DEFINITIONS ${cuda_release})
target_link_libraries(voxlane PRIVATE ${CMAKE_DL_LIBS})

# What the real library and the tests' emulator both consist of, in two halves that build at once.
# The language is `cu` or `cc`.
file(GLOB_RECURSE cuda_sampling CONFIGURE_DEPENDS src/grid_sample/*.cu)
file(GLOB_RECURSE cuda_others CONFIGURE_DEPENDS src/*.cu)
list(REMOVE_ITEM cuda_others ${cuda_sampling} "${PROJECT_SOURCE_DIR}/src/cuda/runtime.cu")
function(voxlane_cuda_module target language runtime)
  set(src "${PROJECT_SOURCE_DIR}/src")
  add_library(${target} MODULE ${runtime} "${src}/core/layout.cc" "${src}/core/tensor.cc")
  voxlane_join(${target} cuda_sampling.${language} ${cuda_sampling})
  voxlane_join(${target} cuda_others.${language} ${cuda_others})
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/include" "${src}")
  target_compile_definitions(${target} PRIVATE ${cuda_release})
  target_link_options(${target} PRIVATE $<$<NOT:$<PLATFORM_ID:Darwin>>:LINKER:--exclude-libs,ALL>)
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden
                        CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

if(VOXLANE_TESTS)
  add_subdirectory(tests/cuda EXCLUDE_FROM_ALL)
endif()
if(NOT VOXLANE_CUDA)
  return()
endif()

if(VOXLANE_NVCC AND NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER "${VOXLANE_NVCC}")
endif()
# OFF stands for our own choice. sm_80 and sm_90 share one PTX, where CMake would make two. That of
# sm_75 would not do for them: it has no instruction that rounds to bfloat16.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES OFF CACHE STRING "CUDA architectures; OFF is sm_75, sm_80, sm_90 and PTX")
endif()
enable_language(CUDA)

voxlane_cuda_module(voxlane_cuda cu src/cuda/runtime.cu)
set_target_properties(voxlane_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static)
target_link_options(voxlane_cuda PRIVATE LINKER:--no-undefined)
# CMake 3.25 does not know nvcc's C++20. As on the CPU, multiply-adds are fused only where the code
# asks for it.
set(flags -std=c++20 --expt-relaxed-constexpr --fmad=false -Xcompiler=-Wall,-Wextra
          -Xptxas=--warn-on-spills)
if(NOT CMAKE_CUDA_ARCHITECTURES)
  list(APPEND flags --generate-code=arch=compute_75,code=sm_75
       "--generate-code=arch=compute_80,code=[compute_80,sm_80,sm_90]")
endif()
if(VOXLANE_WERROR)
  list(APPEND flags --Werror=all-warnings -Xptxas=--warning-as-error)
endif()
target_compile_options(voxlane_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")

# The core looks beside the file that it is in, and then where the dynamic linker does. So the module
# lies beside the shared library and the extension, and static users get a run path to it.
if(VOXLANE_PYTHON_IN_PLACE)
  set(cuda_folder "${PROJECT_SOURCE_DIR}/python/voxlane")
else()
  set(cuda_folder "${PROJECT_BINARY_DIR}/src")
endif()
set_target_properties(voxlane_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY "$<1:${cuda_folder}>")
set(installed "${CMAKE_INSTALL_LIBDIR}")
if(NOT IS_ABSOLUTE "${installed}")
  set(installed "$<INSTALL_PREFIX>/${installed}")
endif()
set(run_path "$<BUILD_INTERFACE:${cuda_folder}>$<INSTALL_INTERFACE:${installed}>")
target_link_options(voxlane INTERFACE
                    "$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:LINKER:-rpath,${run_path}>")

if(VOXLANE_INSTALL)
  install(TARGETS voxlane_cuda LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()
if(VOXLANE_PYTHON)
  add_dependencies(_core voxlane_cuda)  # A wheel builds only the extension by name.
  install(TARGETS voxlane_cuda LIBRARY DESTINATION voxlane COMPONENT python)
endif()
