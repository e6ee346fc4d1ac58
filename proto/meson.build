# The C for proto/X.proto is generated in the build directory, and included as "proto/X.pb-c.h".
# Each protocol is a library of its own, so that a program links only those that it speaks.
protoc_command = [
  find_program('protoc-c', 'protoc'),
  '--proto_path=@SOURCE_ROOT@',
  '--c_out=@BUILD_ROOT@',
  '@INPUT@',
]
protoc_outputs = ['@BASENAME@.pb-c.c', '@BASENAME@.pb-c.h']
protobuf_dep = declare_dependency(
  include_directories: includes,
  dependencies: dependency('libprotobuf-c'),
)

native_proto = custom_target(
  input: 'graphrun.proto',
  output: protoc_outputs,
  command: protoc_command,
)
native_proto_dep = declare_dependency(
  sources: native_proto[1],
  link_with: static_library('native_proto', native_proto, dependencies: protobuf_dep),
  dependencies: protobuf_dep,
)
proto_dir = get_option('datadir') / 'graphrun'
install_data('graphrun.proto', install_dir: proto_dir, install_tag: 'devel')

subdir('tensorflow')
if get_option('daemon')
  subdir('health')
  subdir('kserve')
  subdir('onnx')
  subdir('reflection')
endif
