"""Bundle NumPy only if the application imports it or uses `Swarm`."""

excludedimports = ["numpy"]
