"""DICOM and TIFF files that the tests make."""

import io

import numpy as np
import pydicom
import tifffile


def scene(number, bands=3):
    """8-bit values that reach from black to white."""
    return np.random.default_rng(number).integers(0, 256, (24, 32, bands), np.uint8)


def deep(values, bits=12):
    return np.rint(values * ((2**bits - 1) / 255)).astype(np.uint16)


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def pages(*each):
    """Appended one by one, each as values or as values and options."""
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as file:
        for values, options in (page if isinstance(page, tuple) else (page, {}) for page in each):
            file.write(values, **options)
    return buffer.getvalue()


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def dicom(values, photometric="MONOCHROME2", bits=12, codec=None, bare=False, **elements):
    """`codec` is a transfer syntax and the function that encodes a frame for it."""
    dataset = item(SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage)
    dataset.set_pixel_data(values, photometric, bits)
    dataset.update(elements)
    if codec:
        dataset.file_meta.TransferSyntaxUID, encode = codec
        dataset.PixelData = pydicom.encaps.encapsulate([bytes(encode(values))])
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    buffer = io.BytesIO()
    if bare:
        del dataset.file_meta
        dataset.save_as(buffer, implicit_vr=bare == "implicit", little_endian=True)
    else:
        dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def window(low, high):
    return {"WindowCenter": (low + high + 1) / 2, "WindowWidth": high - low + 1}
