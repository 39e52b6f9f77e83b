name: napari-cosmos
display_name: COSMOS
categories: ["Annotation", "Dataset", "IO", "Measurement", "Segmentation", "Visualization"]
contributions:
  commands:
    - id: napari-cosmos.get_reader
      title: Open spatial omics
      python_name: napari_cosmos.widgets.reader:get_reader
    - id: napari-cosmos.write_layers
      title: Save a tissue with its results
      python_name: napari_cosmos.layers.hooks:write_layers
    - id: napari-cosmos.synthetic_sample
      title: Make the synthetic tissue
      python_name: napari_cosmos.layers.hooks:make_synthetic_sample
    - id: napari-cosmos.load_panel
      title: Load a section
      python_name: napari_cosmos.widgets.menu_entries:LoadEntry
    - id: napari-cosmos.histology_panel
      title: Align the histology
      python_name: napari_cosmos.widgets.menu_entries:HistologyEntry
    - id: napari-cosmos.cosmos_panel
      title: Find domains with COSMOS
      python_name: napari_cosmos.widgets.menu_entries:DomainsEntry
    - id: napari-cosmos.stabmap_panel
      title: Project references with StabMap
      python_name: napari_cosmos.widgets.menu_entries:StabMapEntry
    - id: napari-cosmos.inspect_panel
      title: Inspect regions
      python_name: napari_cosmos.widgets.menu_entries:InspectEntry
    - id: napari-cosmos.shuffle_panel
      title: Make the shuffle simulation
      python_name: napari_cosmos.widgets.menu_entries:ShuffleEntry
  readers:
    - command: napari-cosmos.get_reader
      filename_patterns:
        ["*.h5ad", "*.h5mu", "*.h5", "*.zarr", "*.rds", "*.mtx", "*.gem",
         "*.json", "*.parquet", "*.geojson", "*.bed", "*.xenium", "*.hdf5",
         "*.csv", "*.tsv", "*.txt", "*.tab", "*.gz", "*.bz2", "*.xz", "*.zip",
         "*.png", "*.jpg", "*.jpeg", "*.tif", "*.tiff", "*.btf", "*.tf2", "*.tf8", "*.svs",
         "*.qptiff", "*.ndpi", "*.scn"]
      accepts_directories: true
  writers:
    - command: napari-cosmos.write_layers
      display_name: Tissue with results
      # With points alone, this would displace CSV as the default for every Points layer.
      layer_types: ["points", "image*", "surface*"]
      filename_extensions: [".h5mu"]
  sample_data:
    - command: napari-cosmos.synthetic_sample
      key: synthetic
      display_name: Synthetic tissue (RNA and protein)
  widgets:
    - command: napari-cosmos.load_panel
      display_name: Load
    - command: napari-cosmos.histology_panel
      display_name: Histology
    - command: napari-cosmos.cosmos_panel
      display_name: Find domains
    - command: napari-cosmos.stabmap_panel
      display_name: StabMap
    - command: napari-cosmos.inspect_panel
      display_name: Inspect
    - command: napari-cosmos.shuffle_panel
      display_name: Shuffle simulation
