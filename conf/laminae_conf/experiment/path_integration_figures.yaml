# @package _global_
# Lewis et al. 2019: recognition against touches, and capacity against the size of a module.
defaults:
  - path_integration

sweep:
  - encoder.cells_per_axis: [40, 30, 27]
    task.touches: 12
    seed: range(20)
  - task: location_capacity
    world.objects: 1000
    world.features: 100
    encoder.cells_per_axis: [6, 10, 15, 20]
    seed: range(4)

figures:
  - &recognition
    name: recognition_40
    title: 40 cells per axis, 100 objects, 10 features
    curves: Recognition over touches
    where: {task: path_integration, encoder.cells_per_axis: 40}
    published:
      - {label: network, x: &touches [2, 3, 4, 5, 10], y: [0.093, 0.899, 0.994, 0.999, 1]}
      - &ideal {label: ideal observer, x: *touches, y: [0.119, 0.912, 0.994, 0.998, 1]}
      - &bag {label: bag of features, x: *touches, y: [0, 0, 0, 0, 0.154]}
  - <<: *recognition
    name: recognition_30
    title: 30 cells per axis, 100 objects, 10 features
    where: {task: path_integration, encoder.cells_per_axis: 30}
    published:
      - {label: network, x: *touches, y: [0, 0.236, 0.734, 0.944, 1]}
      - *ideal
      - *bag
  - <<: *recognition
    name: recognition_27
    title: 27 cells per axis, 100 objects, 10 features
    where: {task: path_integration, encoder.cells_per_axis: 27}
    published:
      - {label: network, x: *touches, y: [0, 0.005, 0.045, 0.112, 0.444]}
      - *ideal
      - *bag
  - name: capacity
    title: Objects of which 90% are recognized, with 100 features
    x: encoder.cells_per_axis
    y: capacity
    lines: world.features
    where: {task: location_capacity}
    published:
      - {label: "100", x: [6, 10, 20], y: [62, 148, 467]}
