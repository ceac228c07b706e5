"""The only code that imports MLflow. It does so late, once `Store` has set MLflow up."""
