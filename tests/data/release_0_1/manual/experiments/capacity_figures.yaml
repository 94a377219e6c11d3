# @package _global_
# Figure 5 of the 2017 paper: capacity against the size of each layer and the number of columns.
defaults:
  - capacity

sweep:
  - encoder.minicolumns: [150, 200, 250]
    world.objects: range(50,801,50)
  - layer.columns: [1, 2, 3]
    world.objects: range(50,801,50)
  - layer.cell_count: [2048, 4096, 6144]
    world.objects: range(50,801,50)

figures:
  - name: figure_5_minicolumns
    title: "Figure 5: size of the input layer"
    x: world.objects
    x_label: Learned objects
    lines: encoder.minicolumns
    where: {layer.columns: 1, layer.cell_count: 4096}
    published:
      - &paper
        label: "150"
        x: [350, 400, 450, 500]
        y: [1, 0.98, 0.79, 0.35]
  - name: figure_5_columns
    title: "Figure 5: number of columns"
    x: world.objects
    x_label: Learned objects
    lines: layer.columns
    where: {encoder.minicolumns: 150, layer.cell_count: 4096}
    published:
      - {<<: *paper, label: "1"}
  - name: figure_5_cells
    title: "Figure 5: size of the output layer"
    x: world.objects
    x_label: Learned objects
    lines: layer.cell_count
    where: {encoder.minicolumns: 150, layer.columns: 1}
    published:
      - {<<: *paper, label: "4096"}
