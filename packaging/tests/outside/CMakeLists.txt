cmake_minimum_required(VERSION 3.13)
project(outside C CXX)

find_package(pincache 0.1 REQUIRED COMPONENTS verbs uring fabric hooks)

# A search that fails clears pincache_DIR, so keep a copy.
set(directory "${pincache_DIR}")
foreach(request "999" "0.1;COMPONENTS;nonesuch")
    find_package(pincache ${request} QUIET PATHS "${directory}" NO_DEFAULT_PATH)
    if(pincache_FOUND)
        message(FATAL_ERROR "pincache ${request} was found")
    endif()
endforeach()
find_package(pincache REQUIRED PATHS "${directory}" NO_DEFAULT_PATH)

configure_file(program.c program.cc COPYONLY)
add_executable(shared_c program.c)
add_executable(static_c program.c)
add_executable(shared_cxx "${CMAKE_BINARY_DIR}/program.cc")
add_executable(static_cxx "${CMAKE_BINARY_DIR}/program.cc")
foreach(language c cxx)
    target_link_libraries(shared_${language} pincache::verbs pincache::uring)
    target_link_libraries(static_${language} pincache::verbs_static pincache::uring_static)
endforeach()

add_executable(shared_fabric fabric.c)
add_executable(static_fabric fabric.c)
target_link_libraries(shared_fabric pincache::fabric)
target_link_libraries(static_fabric pincache::fabric_static)

# The hooks are named last, and must still stay linked and come before the allocator.
foreach(kind shared static)
    add_executable(${kind}_hooked program.c)
    target_link_options(${kind}_hooked PRIVATE -Wl,--as-needed)
endforeach()
target_link_libraries(shared_hooked pincache::verbs pincache::uring -l:libjemalloc.so.2 pincache::hooks)
target_link_libraries(static_hooked pincache::verbs_static pincache::uring_static pincache::hooks)
