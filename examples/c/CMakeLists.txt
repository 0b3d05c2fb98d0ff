cmake_minimum_required(VERSION 3.16)
project(block LANGUAGES C CXX)
find_package(OpenCL REQUIRED)

set(KGEN kgen CACHE STRING "The kgen command, which only the build machine needs")
set(KGEN_OPTIONS --target cpu CACHE STRING "What to emit for, such as --target;phone.json;--winners;tuned.json")

set(emitted ${CMAKE_CURRENT_BINARY_DIR}/emitted)
add_custom_command(
    OUTPUT ${emitted}/block.c ${emitted}/block.h
    COMMAND ${KGEN} emit ${CMAKE_CURRENT_SOURCE_DIR}/block.txt --host c -o ${emitted} ${KGEN_OPTIONS}
            --prefix block --name norm --name linear --name swiglu --dynamic x,a,b --constant w
    DEPENDS block.txt
    VERBATIM)

add_executable(block main.cpp ${emitted}/block.c)
target_include_directories(block PRIVATE ${emitted})
target_compile_features(block PRIVATE c_std_99 cxx_std_11)
target_compile_definitions(block PRIVATE CL_TARGET_OPENCL_VERSION=120)
target_link_libraries(block PRIVATE OpenCL::OpenCL)
