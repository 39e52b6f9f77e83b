"""The data model: keys, saved records, joining, selection and geometry."""
