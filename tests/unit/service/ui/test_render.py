"""Check what the page assumes about the plotly package, which has no public interface for it."""

from latentwatch.service.ui.render import plotting_library


def test_the_ids_of_the_style_sheets_that_plotly_adds_are_found():
    library = plotting_library()
    assert library.style_ids
    assert all(f'.id="{style_id}"' in library.source for style_id in library.style_ids)


def test_plotly_cannot_end_the_script_element_of_a_report():
    assert "</script" not in plotting_library().source.lower()
