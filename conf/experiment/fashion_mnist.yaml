# @package _global_
# Train the Vision Transformer on Fashion-MNIST (Xiao et al., 2017), read from where Debian's dataset-fashion-mnist puts
# it.
defaults:
  - vit
  - _self_

run:
  dir: runs/fashion_mnist
data:
  train: /usr/share/datasets/fashion-mnist/train-*
  test: /usr/share/datasets/fashion-mnist/t10k-*
  class_names: [T-shirt/top, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot]
