"""From score maps to alarms: peak tracking, description, evidence and association."""
