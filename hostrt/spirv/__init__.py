"""Reading and editing SPIR-V modules. Knows neither Slang nor Vulkan."""
