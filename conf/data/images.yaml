# Read images from a folder for each class. The keys are described in docs/tasks/vit.md.
kind: images
image_size: 28
channels: auto
resample: bilinear
class_names: null
pack_tokens: 16  # This counts images.
