"""DICOM as a viewer shows it: by each file's own rescale, window and polarity."""

import io
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from reap_ray.data.pixels.raster import (
    BadImageError,
    Raster,
    check_size,
    chosen_bands,
    import_extra,
    several_pictures,
)
from reap_ray.migrations.pixels import Rule
from reap_ray.runs.data_summary import PixelMapping

if TYPE_CHECKING:
    from pydicom import Dataset


def read_dicom(data: bytes, mapping: PixelMapping) -> Raster:
    """Each frame counts as one band, or as three if it is in colour."""
    scan = _open(data)
    frames = int(scan.get("NumberOfFrames") or 1)
    is_colour = scan.get("SamplesPerPixel") == 3 or _kind(scan) == "PALETTE COLOR"
    samples = 3 if is_colour else 1
    if frames > 1 and not mapping.bands and (mapping.follows(Rule.CLIPS) or frames * samples != 3):
        raise several_pictures(frames, "frame", is_colour)
    chosen = [divmod(b, samples) for b in chosen_bands(frames * samples, mapping.bands, is_colour)]
    check_size(scan.Columns, scan.Rows, samples)
    stored = {frame: _decoded(scan, frame) for frame, _ in set(chosen)}
    if is_colour:
        values = np.dstack([stored[frame][..., sample] for frame, sample in chosen])
        bits = scan.BitsStored if scan.SamplesPerPixel == 3 else 8 * values.itemsize
        return Raster(values, bits=bits if mapping.windows else None)

    greys = [_Grey(scan, frame, stored[frame], mapping) for frame, _ in chosen]
    shares = [grey.windowed() if mapping.windows else None for grey in greys]
    if all(each is not None for each in shares):
        return Raster(np.dstack(shares), is_windowed=True)  # type: ignore[arg-type]
    values = np.dstack([grey.in_modality_units() for grey in greys])
    bits = scan.get("BitsStored") if mapping.windows and not greys[0].has_unit else None
    return Raster(values.astype(np.uint16) if bits and bits < 8 else values, bits=bits)


def _open(data: bytes) -> "Dataset":
    pydicom = import_extra("pydicom", "pydicom", "DICOM")
    from reap_ray.data.pixels import dicom_codecs  # noqa: F401  (it registers itself)

    if data.startswith(b"DICM") and data[128:132] != b"DICM":
        data = bytes(128) + data
    scan: Dataset = pydicom.dcmread(io.BytesIO(data), force=True)
    if "Rows" not in scan:
        raise BadImageError("a DICOM file that holds no image")
    if "TransferSyntaxUID" not in scan.file_meta:  # it has no preamble, and so no compression
        is_little_endian = scan.original_encoding[1]
        uids = pydicom.uid
        syntax = uids.ExplicitVRLittleEndian if is_little_endian else uids.ExplicitVRBigEndian
        scan.file_meta.TransferSyntaxUID = syntax
    return scan


def _kind(scan: "Dataset") -> str:
    return str(scan.get("PhotometricInterpretation"))


def _decoded(scan: "Dataset", frame: int) -> np.ndarray:
    from pydicom import pixels, uid

    syntax = scan.file_meta.TransferSyntaxUID
    # Pillow would be tried first, and log its failure.
    plugin = "reap_ray" if syntax == uid.JPEGExtended12Bit and scan.BitsStored > 8 else ""
    try:
        values = pixels.pixel_array(scan, index=frame, decoding_plugin=plugin)
    except (RuntimeError, NotImplementedError):
        raise BadImageError(
            f"its pixels ({syntax.name}) cannot be decoded; export it without compression"
        ) from None
    return pixels.apply_color_lut(values, scan) if _kind(scan) == "PALETTE COLOR" else values


class _Grey:
    """One frame, with the parts of the header that say how it is shown."""

    def __init__(self, scan: "Dataset", frame: int, stored: np.ndarray, mapping: PixelMapping):
        self._scan, self._frame, self._stored = scan, frame, stored
        self._rescale = self._window = scan
        self._lowest_is_white = _kind(scan) == "MONOCHROME1"
        if mapping.follows(Rule.ENHANCED_DICOM):
            self._rescale = self._functional_group("PixelValueTransformationSequence")
            self._window = self._functional_group("FrameVOILUTSequence")
            self._lowest_is_white |= scan.get("PresentationLUTShape") == "INVERSE"

    def _functional_group(self, name: str) -> "Dataset":
        """Enhanced DICOM keeps these facts for each frame, or once for all."""
        own = self._scan.get("PerFrameFunctionalGroupsSequence", [])[self._frame : self._frame + 1]
        groups = [*own, *self._scan.get("SharedFunctionalGroupsSequence", [])]
        return next((group[name][0] for group in groups if group.get(name)), self._scan)

    @property
    def has_unit(self) -> bool:
        """Otherwise its values are shares of what the detector can count."""
        line = [_first(self._rescale, name) for name in ("RescaleSlope", "RescaleIntercept")]
        is_rescaled = self._rescale.get("ModalityLUTSequence") or not (
            None in line or line == [1, 0]
        )
        return bool(is_rescaled) or self._scan.get("Modality") in ("CT", "MR", "PT", "NM")

    def _rescaled(self, values: np.ndarray) -> np.ndarray:
        from pydicom.pixels import apply_modality_lut

        is_blank = any(
            self._rescale.get(name, 1) is None for name in ("RescaleSlope", "RescaleIntercept")
        )
        return values if is_blank else apply_modality_lut(values, self._rescale)

    def in_modality_units(self) -> np.ndarray:
        """Such as Hounsfield's, with the highest value white."""
        values, scan = self._stored, self._scan
        if self._lowest_is_white:
            is_signed = values.dtype.kind != "u"
            values = (-1 if is_signed else 2**scan.BitsStored - 1) - values
        return self._rescaled(values)

    def windowed(self) -> np.ndarray | None:
        """With black at 0 and white at 1, by its first window. None if it has no usable one."""
        values = self._rescaled(self._stored).astype(np.float32)
        for apply in (self._by_table, self._by_centre_and_width):
            with suppress(AttributeError, LookupError, NotImplementedError, TypeError, ValueError):
                shares = apply(values)
                return 1 - shares if self._lowest_is_white else shares
        return None

    def _by_table(self, values: np.ndarray) -> np.ndarray:
        from pydicom.pixels import apply_voi

        count, first, _ = self._window.VOILUTSequence[0].LUTDescriptor
        self._window.file_meta = self._scan.file_meta  # for the table's byte order
        # Tables often declare more bits than they fill.
        white = apply_voi(np.arange(first, first + (count or 2**16)), self._window).max()
        return apply_voi(np.rint(values).astype(int), self._window) / max(1, int(white))

    def _by_centre_and_width(self, values: np.ndarray) -> np.ndarray:
        centre, width = (_first(self._window, name) for name in ("WindowCenter", "WindowWidth"))
        if width <= 0:
            raise ValueError(width)
        function = self._window.get("VOILUTFunction") or "LINEAR"
        if function == "LINEAR" and width > 1:  # it counts whole steps
            centre, width = centre - 0.5, width - 1
        offsets = (values - centre) / width
        return 0.5 + (np.tanh(2 * offsets) / 2 if function == "SIGMOID" else offsets)


def _first(header: "Dataset", name: str) -> Any:
    """The first of an element's numbers. None if it is absent or empty."""
    if name not in header or not header[name].VM:
        return None
    return float(header[name].value[0] if header[name].VM > 1 else header[name].value)
