api_sources += files(
  'examples.c',
  'messages.c',
  'model.c',
  'serving.c',
  'tensors.c',
  'warm_up.c',
)
