"""The forecasters' site and the atlas of map types: static pages that work offline."""
