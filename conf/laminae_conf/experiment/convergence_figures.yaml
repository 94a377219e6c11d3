# @package _global_
# Figures 4A, 4B and 4C of the 2017 paper.
defaults:
  - convergence

sweep:
  # 4A. With few objects a trial is quick and noisy, so there are more of them.
  - world.features: [5, 10, 20, 30]
    world.objects: [2, 10]
    seed: range(100)
  - world.features: [5, 10, 20, 30]
    world.objects: [20, 30, 40, 50, 60, 80, 100]
    seed: range(10)
  # 4B
  - layer.columns: [1, 2, 3, 4, 5, 6]
    seed: range(10)
  - layer.columns: [1, 2, 3, 4, 5, 6]
    world.features: [10, 20, 30]
    seed: range(3)
  # 4C
  - world.features: 10
    task.steps: 1
    pooler.threshold: 5
    seed: range(10)

figures:
  - name: figure_4a
    title: "Figure 4A: one column"
    y: touches
    x: world.objects
    x_label: Learned objects
    lines: world.features
    where: {layer.columns: 1, task.steps: 3}
    published:
      - label: "5"
        x: [2, 10, 20, 30, 40, 50, 60, 80, 100]
        y: [1.11, 2.15, 2.71, 3.00, 3.22, 3.32, 3.41, 3.58, 3.73]
      - label: "10"
        x: [2, 10, 20, 30, 40, 50, 60, 80, 100]
        y: [1.06, 1.79, 2.10, 2.25, 2.38, 2.44, 2.54, 2.65, 2.78]
  - name: figure_4b
    title: "Figure 4B: 100 objects"
    y: touches
    x: layer.columns
    x_label: Columns
    lines: world.features
    where: {world.objects: 100, task.steps: 3}
    published:
      - label: "5"
        x: [1, 2, 3, 4, 5, 6]
        y: [3.75, 2.40, 1.94, 1.48, 1.17, 1.03]
  - name: figure_4c
    title: "Figure 4C: 100 objects, 10 features, one column"
    curves: Accuracy over sensations
    where: {task.steps: 1}
    published:
      - label: network
        x: [1, 2, 3, 4, 5]
        y: [0, 0.01, 0.70, 0.98, 1]
      - label: ideal observer
        x: [1, 2, 3, 4, 5]
        y: [0, 0.36, 0.90, 0.99, 1]
