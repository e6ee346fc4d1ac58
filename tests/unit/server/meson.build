sources = files(
  'cache.c',
  'graph.c',
  'passes.c',
  'placement.c',
  'registry.c',
  'turns.c',
  'api/machine.c',
  'api/poller.c',
)
unit_tests += {'server': {'sources': sources, 'dependencies': [op_harness_dep, api_dep]}}
