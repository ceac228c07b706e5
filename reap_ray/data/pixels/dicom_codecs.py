"""A pydicom plugin that lends it imagecodecs' decoders. Those that it has itself go first."""

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

_SYNTAXES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)


def is_available(syntax: str) -> bool:
    return True


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(frame)
    elif runner.transfer_syntax in uid.JPEGTransferSyntaxes:
        # pydicom converts colours by the DICOM header, so the codec must leave them as they are.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg_decode(frame, colorspace=space, outcolorspace=space)
    else:
        values = imagecodecs.jpeg2k_decode(frame)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    if runner.samples_per_pixel == 3:
        runner.set_option("planar_configuration", int(values.shape[-1] != 3))
    return bytes(values.astype(runner.pixel_dtype).tobytes())


for _syntax in set(_SYNTAXES) - {uid.JPEG2000MC, uid.JPEG2000MCLossless}:
    get_decoder(_syntax).add_plugin("reap_ray", (__name__, "decode_frame"))
