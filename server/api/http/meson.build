api_sources += files(
  'http.c',
  'json.c',
  'origin.c',
  'rest.c',
  'rest_examples.c',
  'rest_predict.c',
  'tensors.c',
  'v2.c',
  'v2_infer.c',
  'v2_steps.c',
  'watch.c',
)
api_deps += dependency('libmicrohttpd')
