"""Segmentation that is learned from masks, by two small decoders on a frozen backbone.

The *detector* sees each whole slice, and proposes where lesions lie. The *segmenter* sees a crop of
the region of interest (ROI) around each proposal, and draws the mask. All of this needs PyTorch.
"""
