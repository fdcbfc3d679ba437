# Each example fails unless its loss falls.
set(environment FUSESTEP_CACHE_DIR=${cache} PYTHONPATH=${PROJECT_BINARY_DIR}/python)

function(fusestep_example_test name)
  add_test(NAME examples.${name} COMMAND ${ARGN})
  set_tests_properties(examples.${name} PROPERTIES ENVIRONMENT "${environment}")
endfunction()

foreach(program 01_plain_c 02_jit 03_libtorch)
  if(TARGET ${program})
    fusestep_example_test(${program} ${program})
  endif()
endforeach()
if(FUSESTEP_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  foreach(script 04_numpy 05_pytorch)
    fusestep_example_test(${script} Python::Interpreter ${PROJECT_SOURCE_DIR}/examples/${script}.py)
  endforeach()
endif()
