# find_package(opwright) gives:
#
#   opwright::torch
#     The LibTorch inside the installed torch; or the target `torch`, if find_package(Torch) came first.
#
#   opwright_add_library(<name> <declarations.py> [CUDA <ON|OFF>] [ISA <baseline|avx2|avx512>])
#     Builds lib<name>.so. A program that links to <name> has its operators in the dispatcher, and links to torch.
#
# Set opwright_PYTHON to choose the Python whose opwright and torch these are.

if(CMAKE_VERSION VERSION_LESS 3.18)
  set(opwright_FOUND FALSE)
  set(opwright_NOT_FOUND_MESSAGE "opwright needs CMake 3.18 or later.")
  return()
endif()

cmake_policy(PUSH)
cmake_policy(VERSION 3.18...3.25)

# Sets `torch_dir`, if `python` has both torch and the opwright that this file belongs to.
function(_opwright_try python)
  execute_process(
    COMMAND "${python}" -c [[
import importlib.util, os, sys
opwright, torch = (importlib.util.find_spec(name).submodule_search_locations[0] for name in ("opwright", "torch"))
assert os.path.samefile(os.path.join(opwright, "cmake"), sys.argv[1])
sys.stdout.buffer.write(os.fsencode(torch))]] "${CMAKE_CURRENT_FUNCTION_LIST_DIR}"
    OUTPUT_VARIABLE found
    RESULT_VARIABLE status
    ERROR_QUIET)
  if(status EQUAL 0)
    set(torch_dir "${found}" PARENT_SCOPE)
  endif()
endfunction()

function(_opwright_find_torch)
  if(opwright_PYTHON)
    set(candidates "${opwright_PYTHON}")
  else()
    # This folder is <prefix>/lib/python3.x/site-packages/opwright/cmake, unless opwright is installed as editable.
    get_filename_component(prefix "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../../../.." ABSOLUTE)
    set(candidates ${Python_EXECUTABLE} ${Python3_EXECUTABLE} "${prefix}/bin/python3" python3 python)
  endif()
  set(torch_dir "")
  foreach(python IN LISTS candidates)
    _opwright_try("${python}")
    if(torch_dir)
      get_filename_component(python "${python}" PROGRAM)
      set(opwright_PYTHON "${python}" CACHE FILEPATH "The Python that has opwright and torch")
      break()
    endif()
  endforeach()
  if(NOT torch_dir)
    list(JOIN candidates ", " tried)
    set(opwright_FOUND FALSE PARENT_SCOPE)
    set(opwright_NOT_FOUND_MESSAGE
        "None of ${tried} has both torch and this opwright. Activate their environment, or set opwright_PYTHON."
        PARENT_SCOPE)
    return()
  endif()
  if(TARGET opwright::torch)
    return()
  endif()

  add_library(opwright::torch INTERFACE IMPORTED)
  if(TARGET torch)
    target_link_libraries(opwright::torch INTERFACE torch)
    return()
  endif()
  # torch's own CMake package is passed over, since for a CUDA build it demands a matching toolkit.
  # conda's torch keeps only links here, to the lib/ and include/ of its environment.
  get_filename_component(libraries "${torch_dir}/lib/libtorch_cpu.so" REALPATH)
  get_filename_component(libraries "${libraries}" DIRECTORY)
  get_filename_component(headers "${libraries}/../include" ABSOLUTE)
  target_include_directories(opwright::torch INTERFACE "${headers}" "${headers}/torch/csrc/api/include")
  file(STRINGS "${torch_dir}/share/cmake/Torch/TorchConfig.cmake" asks_for_20 REGEX "CXX_STANDARD 20|cxx_std_20")
  if(asks_for_20)
    target_compile_features(opwright::torch INTERFACE cxx_std_20)
  else()
    target_compile_features(opwright::torch INTERFACE cxx_std_17)
  endif()
  # libtorch.so defines no symbol, but brings in the CUDA backend if there is one.
  target_link_options(opwright::torch INTERFACE "LINKER:--no-as-needed" "LINKER:--allow-shlib-undefined")
  target_link_libraries(opwright::torch INTERFACE
    "${libraries}/libtorch.so" "${libraries}/libtorch_cpu.so" "${libraries}/libc10.so")
endfunction()

function(opwright_add_library name declarations)
  cmake_parse_arguments(PARSE_ARGV 2 given "" "CUDA;ISA" "")
  if(given_UNPARSED_ARGUMENTS OR given_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "Write opwright_add_library(<name> <declarations.py> [CUDA <ON|OFF>] [ISA <name>]).")
  endif()
  set(options "")
  if(given_CUDA)
    list(APPEND options --cuda)
  elseif(DEFINED given_CUDA)
    list(APPEND options --no-cuda)
  endif()
  if(given_ISA)
    list(APPEND options "--isa=${given_ISA}")
  endif()
  get_filename_component(declarations "${declarations}" ABSOLUTE)
  set(library "${CMAKE_CURRENT_BINARY_DIR}/lib${name}.so")

  # It runs on every build, since only opwright knows the inputs. An unchanged library is not touched.
  add_custom_target(${name}_build ALL
    COMMAND "${CMAKE_COMMAND}" -E env "CXX=${CMAKE_CXX_COMPILER}"
            "${opwright_PYTHON}" -B -m opwright build "${declarations}" --output "${library}" ${options}
    BYPRODUCTS "${library}"
    COMMENT "Building the operators of ${declarations}"
    VERBATIM)
  add_library(${name} SHARED IMPORTED GLOBAL)
  set_target_properties(${name} PROPERTIES IMPORTED_LOCATION "${library}" IMPORTED_SONAME "lib${name}.so")
  add_dependencies(${name} ${name}_build)
  # A program names none of its symbols, so the linker would drop it.
  target_link_options(${name} INTERFACE "LINKER:--no-as-needed")
  target_link_libraries(${name} INTERFACE opwright::torch)
endfunction()

_opwright_find_torch()
cmake_policy(POP)
