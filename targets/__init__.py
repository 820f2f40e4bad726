"""What a configuration is tried on. All of it is private: profiles and study files are its face."""

__all__: list[str] = []
