"""The front door: what `import tandem` offers."""
