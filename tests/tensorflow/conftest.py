import tensorflow as tf

# For tf.distribute. It cannot be changed once TensorFlow has run anything.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
