load_from:
  - python_module:
      module_name: kernel_pipeline.definitions
      location_name: kernel_pipeline
