"""From any radar's scans to checked rows on the detector's grid."""
