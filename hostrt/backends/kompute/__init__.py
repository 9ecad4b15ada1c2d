"""The Kompute backend's objects, and building kp."""
