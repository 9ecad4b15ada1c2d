# Included by kp's own project, so that the extension gets its headers, its flags and its pybind11, and lands in its
# wheel. HOSTRT_MODULE names the module.
function(add_hostrt_extension)
    pybind11_add_module(${HOSTRT_MODULE} "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/extension.cpp")
    target_compile_definitions(${HOSTRT_MODULE} PRIVATE HOSTRT_MODULE=${HOSTRT_MODULE})
    target_link_libraries(${HOSTRT_MODULE} PRIVATE kompute::kompute)
endfunction()

cmake_language(DEFER CALL add_hostrt_extension)
