"""The one path by which every interface runs an operation."""
