api_sources += files(
  'classes.c',
  'infer.c',
  'kserve.c',
  'models.c',
  'tensors.c',
)
api_deps += kserve_proto_dep
