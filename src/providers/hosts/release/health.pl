#!/usr/bin/perl
# Tells Mooring of the balancers whose IDs are given, or of all:
#
#   connections ID OPEN LIMIT
#   draining ID ADDRESS COUNT     connections to a backend that has left the pool
#   ID-BACKEND,SERVER,STATUS,CHECK   as in HAProxy's `show stat`; for UDP and direct listeners, as watch.pl has judged
use strict;
use warnings;
use lib '/var/lib/mooring/current';
use Backends;
use Host;
use Socket qw(inet_ntop AF_INET AF_INET6);

sub address {
    my $bytes = pack 'L*', map {hex} unpack '(A8)*', $_[0];
    return inet_ntop(length $bytes == 4 ? AF_INET : AF_INET6, $bytes);
}

# A replaced process has no stats socket, so its connections are looked up in /proc. %$owners has
# the balancer's ID for each socket's inode.
sub count_old_connections {
    my ($owners, $counts) = @_;
    my %is_floating = map { (split)[0] => 1 } split /\n/, slurp(release() . '/namespaces');
    for (map { split /\n/, slurp("/proc/net/$_") } qw(tcp tcp6)) {
        my ($local, $peer, $inode) = (split)[1, 2, 9];
        my $id = $owners->{$inode} or next;
        my ($from, $to) = map { address(s/:.*//r) } $local, $peer;
        $counts->{$id}{$to}++ if !$is_floating{$from};
    }
}

opendir(my $files, $PROXIES) or die "cannot read $PROXIES: $!\n";
my @ids = @ARGV ? @ARGV : map {/^(\w+)\.sock$/} readdir $files;
my (%owners, %counts, %in_pool);
print "# pxname,svname,status,check_status\n";
for my $id (@ids) {
    my $reply = ask($id, 'show info;show stat -1 4 -1', 1) or next;
    my ($limit, $open, $table) = $reply =~ /^Maxconn:\ (\d+)$ .*? ^CurrConns:\ (\d+)$ .*? ^(\#\ pxname.*)/msx or next;
    print "connections $id $open $limit\n";
    for (stat_rows($table, qw(scur status check_status))) {
        my ($backend, $server, $count, $status, $check) = @$_;
        my $address = $server =~ s/:\d+$//r;
        $counts{$id}{$address} += $count;
        $in_pool{$id}{$address} = 1 if $status !~ /^MAINT/;
        print "$id-$backend,$server,$status,$check\n" if $backend =~ /^tcp/;
    }
    for my $pid (old_pids($id)) {
        opendir(my $descriptors, "/proc/$pid/fd") or next;
        $owners{$_} = $id for map { (readlink("/proc/$pid/fd/$_") // '') =~ /^socket:\[(\d+)/ } readdir $descriptors;
    }
}
count_old_connections(\%owners, \%counts) if %owners;
for my $id (keys %counts) {
    print "draining $id $_ $counts{$id}{$_}\n" for grep { $counts{$id}{$_} && !$in_pool{$id}{$_} } keys %{$counts{$id}};
}
my %is_asked = map { $_ => 1 } @ids;
print "$_\n" for grep { /^(\w+)/ && $is_asked{$1} } split /\n/, slurp($Backends::HEALTH);
