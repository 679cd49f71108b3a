# The public annotation header, for the trainer and for users' own programs.
add_library(ampscope_annotations INTERFACE)
target_include_directories(ampscope_annotations INTERFACE include)
target_link_libraries(ampscope_annotations INTERFACE nvidia_headers)
