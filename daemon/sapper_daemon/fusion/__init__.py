"""The fusion process: associates detections into alarms, journals and publishes them."""
