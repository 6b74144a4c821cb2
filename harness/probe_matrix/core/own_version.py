"""The version of this package. The build reads it here too, so a bare source tree knows it."""

VERSION = "0.2.0"
